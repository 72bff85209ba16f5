from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from reviewgraph.git.diff import DiffLine, FileDiff, Hunk
from reviewgraph.review.anchor import QuoteAnchor, locate_quote
from reviewgraph.review.deduplication import merge_duplicates
from reviewgraph.review.ranking import rank_findings
from reviewgraph.review.records import Evidence, Finding
from reviewgraph.review.shards import ShardChunk, group_chunks, split_diff
from reviewgraph.source.file import SourceFile

deterministic = settings(derandomize=True, max_examples=60, deadline=None, database=None)
code_text = st.text("ab(){}+-é\t ", max_size=12)


@deterministic
@given(st.lists(code_text, min_size=1, max_size=12), st.data(), st.sampled_from(["", "+", "    "]))
def test_quote_anchors_to_added_occurrence(texts, data, prefix):
    lines = [f"x{number} = {text};" for number, text in enumerate(texts)]
    start = data.draw(st.integers(1, len(lines)))
    end = data.draw(st.integers(start, len(lines)))
    added = frozenset(range(len(lines) + 1, 2 * len(lines) + 1))
    head = SourceFile("\r\n".join(lines * 2), added)
    quote = "\n".join(prefix + line for line in lines[start - 1 : end])
    assert locate_quote(quote, head, SourceFile("\n".join(lines))) == (
        "head",
        start + len(lines),
        end + len(lines),
    )


def test_removed_and_mixed_quotes_are_anchored():
    head = SourceFile("check(user)\nopen(the_file)", frozenset({2}))
    base = SourceFile("check(user)\ncheck(user)\nread(the_file)", frozenset({2, 3}))
    assert locate_quote("check(user)", head, base) == QuoteAnchor("base", 2, 2)
    assert locate_quote("-read(the_file)\n+open(the_file)", head, base) == QuoteAnchor("head", 2, 2)
    assert locate_quote("nowhere(at_all)", head, base) is None


@deterministic
@given(
    st.lists(
        st.lists(st.lists(st.integers(0, 150), min_size=1, max_size=8), max_size=4), max_size=8
    )
)
def test_every_changed_character_is_in_exactly_one_shard(files):
    chunks, expected_count = [], 0
    for number, hunks in enumerate(files):
        expected_count += sum(map(sum, hunks))
        diff_hunks = tuple(
            Hunk("", tuple(DiffLine("+", None, 1, "§" * n) for n in hunk)) for hunk in hunks
        )
        name = f"{number}.py"
        chunks += split_diff(
            FileDiff(name, name, "modified", "text", "100644", "100644", diff_hunks), max_chars=100
        )
    shards = group_chunks(chunks, max_chars=200)
    assert [chunk for shard in shards for chunk in shard] == chunks
    assert sum(chunk.text.count("§") for chunk in chunks) == expected_count
    assert all(sum(len(chunk.text) for chunk in shard) <= 200 for shard in shards)


@deterministic
@given(st.randoms(use_true_random=True))
def test_shards_are_maximal_and_few_change_when_file_grows(random):
    files = [ShardChunk(f"{n}.py", 0, "x" * random.randint(1, 60)) for n in range(150)]
    before = group_chunks(files, 100)
    assert all(sum(len(chunk.text) for chunk in [*a, *b]) > 100 for a, b in pairwise(before))
    index = random.randrange(len(files))
    after = group_chunks(
        [*files[:index], files[index]._replace(text="x" * 90), *files[index + 1 :]], 100
    )
    assert len(before) > 40
    assert sum(shard not in after for shard in before) <= 5


finding_strategy = st.builds(
    lambda line, title, lens, level: Finding(
        lenses=(lens,), path="a.py", start_line=line, end_line=line, severity="low",
        title=title, claim=title, evidence=Evidence(level=level),
    ),
    st.integers(1, 3),
    st.sampled_from(["Leaks a file", "Rounds down", "Crashes on none"]),
    st.sampled_from(["correctness", "security"]),
    st.sampled_from(["reproduced", "unverified"]),
)  # fmt: skip


@deterministic
@given(st.lists(finding_strategy, max_size=12))
def test_deduplication_retains_each_bug_once_with_strongest_evidence(findings):
    merged = rank_findings(merge_duplicates(findings))
    assert merged == rank_findings(merge_duplicates(reversed(findings)))
    assert sorted((item.start_line, item.title) for item in merged) == sorted(
        {(item.start_line, item.title) for item in findings}
    )
    for finding in merged:
        duplicates = [
            item
            for item in findings
            if (item.start_line, item.title) == (finding.start_line, finding.title)
        ]
        assert set(finding.lenses) == {item.lenses[0] for item in duplicates}
        assert finding.evidence.level == min(item.evidence.level for item in duplicates)
