"""What models of choices share, and the pooled logit."""
