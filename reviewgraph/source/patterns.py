"""Regular expressions that recognize assertions and skip markers in tests, in any language.

A strict pattern is for a check that rejects an edit, where a false match is costly. A loose
pattern only selects lines for a further check, where a missed match is costly.
"""

import re

STRICT_ASSERTION = re.compile(
    r"\b(?:assert\w*|expect|should|require\.\w+|t\.(?:Error|Fatal)f?)\b *[(.! ]", re.ASCII
)
LOOSE_ASSERTION = re.compile(r"assert|expect|raises|should|\bt\.(?:Error|Fatal)")
CONSTANT_ASSERTION = re.compile(
    r"\b(?:assert(?:\.ok|True|!)?|expect) *\( *(?:true|1) *\)", re.ASCII
)
STRICT_SKIP = re.compile(
    r"\.(?:skip|only|todo|Skip\w*)\b|\bx(?:it|describe)\(|#\[ignore|@Disabled", re.ASCII
)
LOOSE_SKIP = re.compile(r"(?i)\b(?:skip\w*|todo|only|xit|xdescribe|xfail|disabled|ignore)\b")

# These match a name in a Python syntax tree.
PYTHON_ASSERTION_NAME = re.compile(
    r"_?assert|(raises|warns|deprecated_call|fail|fail(If|Unless)\w*)$"
)
PYTHON_SKIP_NAME = re.compile(
    r"skip(if|If|Unless|Test)?|SkipTest|importorskip|xfail|expectedFailure"
)
