from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rules import markdown
from rules.names import printable


@given(
    st.lists(st.sampled_from([*"`|*_[]()<>!#:@ a1\n&;", "www.", "http://x.org", "<img src=x>"]), min_size=1).map(
        "".join
    )
)
def test_any_name_stays_one_cell_of_plain_text(name):
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown.table(["Name", "After"], [[name, "end"]]))
    *_, cell, after = (token for token in tokens if token.type == "inline")
    assert after.content == "end"
    assert {child.type for child in cell.children} <= {"text", "code_inline"}
    assert "".join(child.content for child in cell.children).strip() == printable(name).strip()


def test_rows_are_capped_and_the_table_says_so():
    table = markdown.table(["N"], ([number] for number in range(5000)), total=5000)
    assert (table.count("\n|"), table.splitlines()[-1]) == (markdown.MOST_ROWS + 1, "The first 200 of 5,000.")
