"""The HTML report."""

import re
from html.parser import HTMLParser

from warpwave.formats.shapes.reader import InputTime
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results.result import Attempt, BaselineTiming, Result
from warpwave.tools.report import charts, page
from warpwave.tools.report.page import render_page
from warpwave.tools.report.rows import Row

H100 = "cuda/sm_90a/NVIDIA H100 80GB HBM3/132"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += f" {data}"


def timed(m, own_us, peer_us, device=H100, label="cuBLAS", attempts=(), input_times=()):
    problem, baseline = LinearProblem(m, 4096, 4096), BaselineTiming("torch", label, peer_us, True)
    result = Result(device, problem, "winner-1", own_us, baseline=baseline, attempts=attempts)
    return Row(problem, "tuned", "cuda:0", result, input_times=input_times)


def test_a_row_shows_its_candidates_its_roofline_share_and_the_input_tables_time():
    attempts = (
        *(Attempt("third-3", 40), Attempt("winner-1", 19), Attempt("second-2", 30)),
        Attempt("broken-4", failure="timeout after 10 s"),
    )
    rows = [
        timed(1, 21.32, 42.64, attempts=attempts, input_times=(InputTime(7.5, "gfx950"),)),
        timed(2, 10, 80),
        Row(LinearProblem(3, 3, 3), "failed", reason="none passed", failures=attempts[3:]),
    ]
    shown = Page(render_page("Run", rows))
    # 33.57 MB at 3.15 TB/s take 10.66 µs.
    assert "winner-1 21.32 42.64 2.00× 50% 7.50" in shown.text
    assert "second-2 30.00 µs third-3 40.00 µs broken-4 timeout after 10 s" in shown.text
    assert "failed none passed 1 failed broken-4" in shown.text
    assert "Input table µs gfx950" in shown.text
    assert "Our µs NVIDIA H100 80GB HBM3" in shown.text
    assert "4.00× the speed of cuBLAS" in shown.text
    assert shown.tags.count("svg") == 2


def test_each_hardware_has_its_own_mean_and_says_where_its_ceiling_comes_from():
    rows = [timed(1, 20, 40), timed(2, 20, 60, device="cuda/sm_80/A100/108")]
    first, second = Page(render_page("Run", rows)).text.split("Our kernels run at")[1:]
    assert first.startswith(" 2.00×")
    assert "measured on this card" in first
    assert second.startswith(" 3.00×")
    assert "among these rows" in second


def test_text_stays_text_and_the_page_fetches_nothing():
    text = "</text></svg><script>$\\x{$</script>"
    attempts, times = (Attempt(text, failure=text),), (InputTime(1, text),)
    rows = [
        timed(1, 1, 2, text, text, attempts, times),
        Row(LinearProblem(1, 1, 1), "failed", reason=text),
    ]
    html = render_page(text, rows)
    shown = Page(html)
    assert "script" not in shown.tags
    assert f"speed-up over {text}" in shown.text
    assert all(link.startswith("#") for link in shown.links)
    assert not re.search(r"https?:|@import", html)


def test_a_run_without_results_has_a_page_without_charts():
    for rows in ([], [Row(LinearProblem(1, 2, 3), "planned")]):
        shown = Page(render_page("Run", rows))
        assert "svg" not in shown.tags
        assert shown.tags.count("tr") == 2 * len(rows)


def test_a_long_run_lists_the_failed_and_the_slowest_and_charts_them_all(monkeypatch):
    monkeypatch.setattr(page, "MAX_LISTED_ROWS", 3)
    monkeypatch.setattr(charts, "_MAX_VECTOR_POINTS", 50)
    rows = [timed(m, 20, 200 - m) for m in range(1, 100)]
    rows.append(Row(LinearProblem(7, 7, 7), "failed", reason="no room"))
    shown = Page(render_page("Run", rows))
    assert re.findall(r"(\d+) \d+ \d+ (?:tuned w|failed n)", shown.text) == ["98", "99", "7"]
    assert "3 of 100 rows" in shown.text
    assert "geometric mean of 99 rows" in shown.text
    assert any(link.startswith("data:image/png") for link in shown.links)
    assert shown.tags.count("use") < 99
