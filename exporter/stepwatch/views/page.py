"""The page at `/`: one response that holds its own style and script."""

from stepwatch.status.document import Status
from stepwatch.views import markup, summary, words

_STYLE, _SCRIPT = markup.style("page.css"), markup.asset("page.js")
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {markup.policy_hash(_STYLE)}; script-src {markup.policy_hash(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def gpu_users(status: Status) -> dict[str, list[str]]:
    """The live ranks on each GPU."""
    users: dict[str, list[str]] = {}
    for job in summary.shown_jobs(status):
        ranks: dict[str, list[int]] = {}
        for rank in job.ranks:
            if rank.gpu and rank.state in ("running", "stalled", "idle", "suspended"):
                ranks.setdefault(rank.gpu, []).append(rank.rank)
        for gpu, numbers in ranks.items():
            users.setdefault(gpu, []).append(f"{words.rank_list(numbers)} of {job.name}")
    return users


_templates = markup.templates(summary=summary, gpu_users=gpu_users)


def render_page(status: Status) -> bytes:
    return _templates.get_template("page.html").render(status=status, style=_STYLE, script=_SCRIPT).encode()
