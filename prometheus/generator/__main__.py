"""Fills each template beside this file, and writes it into the folder given."""

import math
import sys
import textwrap
from pathlib import Path

import jinja2
import yaml

from stepwatch.engine import ending
from stepwatch.engine.causes import CAUSES
from stepwatch.engine.diagnosis import facts
from stepwatch.engine.diagnosis.analysis import stages, waits
from stepwatch.engine.diagnosis.rules import balance, peers

HERE = Path(__file__).parent


def folded(text: str) -> str:
    """As the lines of an annotation. YAML joins them with spaces again."""
    return ("\n" + " " * 12).join(textwrap.wrap(text, 108, break_long_words=False, break_on_hyphens=False))


def main(folder: Path) -> None:
    # Prometheus's own templates take {{ }}.
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        variable_start_string="${",
        variable_end_string="}",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["folded"] = folded
    words = yaml.safe_load((HERE / "alert-words.yml").read_text())
    modules = {
        each.__name__.rpartition(".")[2]: each for each in (facts, stages, waits, balance, peers, ending)
    }
    for name in templates.list_templates(["j2"]):
        text = templates.get_template(name).render(modules, causes=CAUSES, words=words, ln=math.log)
        header = f"# Written by `make rules` from prometheus/generator/{name}. Change that, and not this.\n"
        (folder / name.removesuffix(".j2")).write_text(header + text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
