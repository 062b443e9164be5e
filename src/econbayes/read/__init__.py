"""`table` reads any file as a frame. The others read the layouts in which choices come, and return a `ChoiceData`.

Those share these arguments:

    levels: Names for coded levels. It maps an attribute to a list of names for the codes 1, 2, …, or to a mapping from
        codes. Or it is a table: a column of names for each attribute, or the three columns attribute, code and name.
    weight, missing: As in `ChoiceData`.

A column of the codes 1, 2, … is a factor; `linear(column)` in a formula treats it as a number. The code 0 means that
the attribute was not shown, and counts as the average of its levels.
"""

from econbayes.data.io.reading import table
from econbayes.read.designs import best_worst, design
from econbayes.read.long_tables import long, numbered
from econbayes.read.qualtrics_exports import qualtrics
from econbayes.read.sawtooth import cho
from econbayes.read.wide_tables import wide

__all__ = ["best_worst", "cho", "design", "long", "numbered", "qualtrics", "table", "wide"]
