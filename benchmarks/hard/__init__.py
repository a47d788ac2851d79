"""Hard models, beside nautilus, pocoMC and R's bridgesampling."""
