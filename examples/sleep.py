import pymc as pm

import pymc_bftest as bft

gain = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]  # Cushny and Peebles (1905), in hours

with pm.Model() as effect:
    sigma = pm.HalfNormal("sigma", 5)
    pm.Normal("gain", pm.Cauchy("delta", 0, 0.5**0.5) * sigma, sigma, observed=gain)
with pm.Model() as no_effect:
    pm.Normal("gain", 0, pm.HalfNormal("sigma", 5), observed=gain)

result = bft.bayes_factor(effect, no_effect, names=("effect", "no effect"), random_seed=1)
print(result)
