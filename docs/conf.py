"""The manual as a site: uv run --group docs sphinx-build -W docs site"""

import shutil
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import bayesad

DOCS = Path(__file__).parent
project = "bayesad"
release = bayesad.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["scripts", "templates"]
templates_path = ["templates"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

html_theme = "furo"
html_title = "bayesad"
html_show_copyright = False
html_math_renderer = "mathml"
default_role = "code"
autodoc_typehints = "none"
autosummary_ignore_module_all = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

# The examples write files beside themselves, so copies are run.
shutil.copytree(DOCS.parent / "examples", DOCS / "scripts", dirs_exist_ok=True)
sphinx_gallery_conf = {
    "examples_dirs": "scripts",
    "gallery_dirs": "gallery",
    # The photographs need a download, and the biopsies are another example's data.
    "filename_pattern": r"^(?!.*photographs\.py)",
    "ignore_pattern": r"breast_cancer\.py",
    "within_subsection_order": "FileNameSortKey",
    "capture_repr": (),
    "download_all_examples": False,
    "notebook_extensions": set(),
    "remove_config_comments": True,
    "write_computation_times": False,
}


def _write_mathml(translator, node):
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def _is_not_ours(app, what, name, member, skip, options):
    """scikit-learn's inherited members have their own manual."""
    return skip or str(getattr(member, "__module__", "")).startswith(("sklearn", "builtins"))


def setup(app):
    # Browsers draw MathML themselves, so the site needs no network.
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
    app.connect("autodoc-skip-member", _is_not_ours)
