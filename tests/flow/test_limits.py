from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest

from reviewgraph.flow import limits
from reviewgraph.flow.expressions import ExpressionError, parse_references, render_template

SCOPE = {"numbers": list(range(100)), "text": "x" * 10_000}


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in numbers %}" * 5 + "{% endfor %}" * 5,
        "{% set a = text %}" + "{% set a = a ~ a %}" * 12,
        "{% set a = [1] %}" + "{% set a = [a, a] %}" * 20,
        "{{ text | replace('x', text) | length }}",
        "{{ 'a' | center(99999) }}",
        "{{ '%99999s' % 'a' }}",
        "{{ '%99999d' is even }}",
        "{{ 'aa'" + " | list | string" * 8 + " }}",
    ],
    ids=lambda template: template[:30],
)
def test_template_over_cost_limit_raises_expression_error(monkeypatch, template):
    monkeypatch.setattr(limits, "MAX_COST", 10_000)
    parse_references(template)
    with pytest.raises(ExpressionError, match=r"limit of 10,000|number"):
        render_template(template, SCOPE)


def test_cost_accounting_does_not_change_rendered_text():
    template = (
        "{% for a, b in [[1, 2]] %}{{ a + b }}.{{ loop.index }}{% endfor %} {{ numbers[1:3] }} "
        "{% filter upper %}a{% endfilter %} {{ '%03d' % 7 }} {{ numbers.no | default('none') }}"
    )
    assert render_template(template, SCOPE) == "3.1 [1, 2] A 007 none"
    assert set(parse_references(template)) == {("numbers",), ("numbers", "no")}


def test_cost_limit_applies_in_worker_thread_and_leaves_no_state(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COST", 100)
    context = Context()
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(ExpressionError, match="limit of 100 "):
            executor.submit(context.run, render_template, "{{ numbers }}", SCOPE).result()
        assert executor.submit(context.run, render_template, "{{ 1 }}", SCOPE).result() == "1"
    assert not list(context)
