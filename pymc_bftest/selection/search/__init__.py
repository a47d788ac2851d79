"""The posterior over models, by enumeration or by sampling."""
