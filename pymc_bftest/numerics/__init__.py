"""General numerical routines on arrays. Nothing here knows PyMC or what a model is."""
