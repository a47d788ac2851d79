project = "pymc_bftest"
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autosummary"]
html_theme = "pydata_sphinx_theme"
html_title = project
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
default_role = "code"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
# The notebooks are stored with their outputs; CI runs them.
nb_execution_mode = "off"

autodoc_typehints = "none"
autodoc_default_options = {"members": True}
numpydoc_show_class_members = False
templates_path = ["_templates"]
