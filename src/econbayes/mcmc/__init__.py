"""Your own model, by Gibbs and Metropolis steps, with the same driver and the same `Fit` as the built-in ones."""

from econbayes.mcmc.checking import JointTest, joint_test
from econbayes.mcmc.gibbs import Gibbs
from econbayes.mcmc.steps import Draw, MetropolisHastings
from econbayes.mcmc.tuned_steps import Independence, RandomWalk

__all__ = ["Draw", "Gibbs", "Independence", "JointTest", "MetropolisHastings", "RandomWalk", "joint_test"]
