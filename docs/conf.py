"""Builds the manual as a site: `sphinx-build -W docs build/site`. It needs no network."""

import re

import kernpress

project = "kernpress"
release = kernpress.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]

# Links to headings are written as they work in the repository.
myst_heading_anchors = 3
# Curly quotes would spoil values such as "auto".
smartquotes = False

# In docstrings, `name` is code, and a link if it is a public name.
default_role = "py:obj"
autodoc_member_order = "bysource"
# The docstrings give types and shapes in words.
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "special-members": "__call__"}
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"kernpress {release}"
html_show_copyright = False
html_copy_source = False


def skip_generated(app, what, name, member, skip, options):
    """Leave out scikit-learn's routing methods, and the stock text of a named tuple's fields."""
    is_field = (member.__doc__ or "").startswith("Alias for field number")
    return True if is_field or re.fullmatch(r"set_\w+_request", name) else None


def setup(app):
    app.connect("autodoc-skip-member", skip_generated)
