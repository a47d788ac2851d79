from .averaging import average as average
from .marginal_likelihood import evidence as evidence
from .tables import bayes_factor as bayes_factor
from .tables import compare as compare
