"""Recognize files that hold credentials, by name or by content."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from reviewgraph.git.command import decode_lossless
from reviewgraph.paths import SOURCE_SUFFIXES, is_test, matches_patterns
from reviewgraph.text import secrets

MAX_SCANNED_BYTES = 2**20

# All patterns are gitignore-style, and are matched against the path in lower case.
CREDENTIAL_PATTERNS = (
    ".env", ".env.*", ".env-*", ".env_*", ".env~", "#.env*", "*.env", "*.env.bak", "*.env.local",
    ".envrc", ".envrc.*", ".envs/", ".flaskenv", ".dev.vars", ".dev.vars.*", ".secrets",
    ".netrc*", "_netrc", ".authinfo*", ".pgpass*", "pgpass.conf", ".pg_service.conf", ".my.cnf",
    ".mylogin.cnf", ".npmrc", ".pypirc", ".git-credentials", ".htpasswd", "htpasswd", ".s3cfg",
    ".boto", ".dockercfg", "**/.docker/config.json", ".vault-token", ".vault[_-]pass*",
    ".terraformrc", ".ssh/", ".aws/", ".azure/", ".gnupg/", ".kube/", "kubeconfig", "*.kubeconfig",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
    "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*.keytab",
    "*.ovpn", "*.tfstate", "*.tfstate.backup", "*.secret", "*.secrets", "*.token",
    "*.cookies", "*.cookiejar", "cookiejar", "cookies.sqlite", "*.har", "*.private.env.json",
    "settings-security.xml", "*.publishsettings",
)  # fmt: skip
TEMPLATE_PATTERNS = ("*.example", "*.sample", "*.template", "*.tmpl", "*.dist", "example.env")
CREDENTIAL_NAME = re.compile(
    r"(?:^|/)\.?(?:secrets?|credentials?|creds)/"
    r"|(?:^|[/._-])(?:secrets?|credentials?|creds|passwords?|api[_-]?keys?)"
    r"(?:[._-](?:local|dev|prod|production|staging|auto|\d[\w.-]*))?(?:\.\w+)?$"
    r"|(?:^|/)(?:\.?token(?:\.txt|\.json|\.pickle)?|auth\.json|(?:set)?env\.sh)$"
)
DATA_SUFFIXES = (
    "", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".txt", ".csv", ".xml",
    ".properties", ".tfvars", ".pickle", ".bak",
)  # fmt: skip
# Outside source code a value is a literal, so a shorter password than masking needs is enough.
PASSWORD_SETTING = re.compile(
    r"""(?:passw(?:or)?d|_pw|_pass|secret|token|(?:api|secret|key)[_-]?(?:key|data))["']?"""
    r"""[ \t]*[:=][ \t]*["']?(?=[^\s"']{0,200}\d)(?=[^\s"']{0,200}[a-z])([^\s"']{8,200})"""
    r"""|\blogin\s+\S{1,200}\s+password\s+(\S{1,200})""",
    re.IGNORECASE,
)
_NAME = r"(?:passw(?:or)?d|passphrase|pwd|secret|token|(?:api|access|secret|private)[_-]?key)"
_VALUE = r"""(?P<value>[^\s"'`<>;,]{4,500}+)"""
# Syntax that identifies `value` as a credential, whatever characters it has.
CREDENTIAL_SYNTAX = tuple(
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        # A URL with any host, Oracle's JDBC URL, Go's MySQL DSN and a URL parameter.
        r"""://(?P<user>[^\s:/?#@"']{0,200}):(?P<value>[^\s/"']{1,200})@""",
        r"jdbc:oracle:\w+:(?P<user>\w{1,200})/(?P<value>[^\s@]{1,200})@",
        r"\b(?P<user>\w{1,200}):(?P<value>[^\s:@]{1,200})@(?:tcp|unix)\(",
        r"""[?&;] ?(?:password|pwd|accountkey)=(?P<value>[^\s"'`<;&]{1,200})""",
        # An XML element, and a name and value pair in XML, JSON or YAML.
        rf"<[\w:.-]{{0,60}}{_NAME}(?: [^<>/]{{0,200}})?>\s*(?:<!\[CDATA\[)?"
        r"(?P<value>[^<>\s][^<>\n]{0,2000}?)(?:]]>)?\s*</",
        rf"""\b(?:key|name)["']? ?[:=] ?["']?[\w:.-]{{0,60}}{_NAME}["']?,?\s+"""
        rf"""["']?value["']? ?[:=] ?["']?{_VALUE}""",
        # An environment variable, a Java property and an XML attribute.
        rf"""(?-i:[A-Z]_?PASSWORD|_PASS)["']?[ \t]*[:=][ \t]*["']?{_VALUE}["',]*[ \t\r]*$""",
        rf"(?:datasource|db|database|jdbc|mail)\.password[ \t]*=[ \t]*{_VALUE}",
        rf"""<\w[^<>]{{0,300}} password=["']{_VALUE}""",
        # HTTP headers, curl's user option and a registry login.
        r"""authorization["']?(?:,\s*"value")?[ \t]*[:=][ \t]*["']?"""
        rf"(?:basic|bearer|token|api-?key|negotiate)[ \t]+{_VALUE}",
        r"""(?:authorization|x-api-key|(?:auth|private)-token)["']?:[ \t]*["']?(?=\S{0,200}\d)"""
        r"(?P<value>[\w+/=.~-]{16,2000})",
        r"""\bcookie3?["']?:[^\n]{0,500}?=["']?(?P<value>[\w%+/.:-]{16,2000})""",
        r"""(?:\bcurl\b[^\n]{0,300} (?:-u|--user)[ =]|^user ?= ?(?="))["']?"""
        rf"(?P<user>[^\s:]{{1,200}}):{_VALUE}",
        r'"auth": ?"(?P<value>[\w+/]{16,2000}=*)"',
        # A cookie jar in Netscape's format, and a browser's cookies in JSON.
        r"\t(?:TRUE|FALSE)\t/\S{0,200}\t(?:TRUE|FALSE)\t\d*\t\S{1,200}\t(?P<value>\S{1,2000})",
        r'"value": ?"(?P<value>[^"]{8,4096})",[^{}]{0,300}"httpOnly"',
        r'"httpOnly"[^{}]{0,300}"value": ?"(?P<value>[^"]{8,4096})"',
    )
)
# A default or a label, a variable, or a path.
NON_SECRET_VALUE = re.compile(
    r"(?i:(?:my|db)?[_-]?(?:pass(?:w(?:or)?d)?|pwd|secret|token)|postgres|mysql|root|admin|guest"
    r"|user|test|dev|true|false|null|none|string|required|authentication)"
    r"|[A-Z]+(?:_[A-Z]+)+|[$#]\{.*|\$[a-z_]+|%\w+%|@[\w.]+@|[.~]?/[a-z_./-]+|!\w+"
)
KEY_MARKERS = re.compile(r"^(?:PuTTY-User-Key-File-\d|AGE-SECRET-KEY-1\w{20})", re.MULTILINE)


def is_credential_file(root: Path, path: str) -> bool:
    """Return whether the file at `path`, relative to `root`, stores credentials.

    Source code with a hard-coded secret does not count: it is reviewed with the secret masked,
    and the `secrets` analyzer reports it.
    """
    name = path.lower()
    suffix = PurePosixPath(name).suffix
    has_credential_name = bool(CREDENTIAL_NAME.search(name))
    if not matches_patterns(TEMPLATE_PATTERNS, name):
        if matches_patterns(CREDENTIAL_PATTERNS, name):
            return True
        if has_credential_name and suffix in DATA_SUFFIXES:
            return True
    file = root / path
    if file.is_symlink() or (suffix in SOURCE_SUFFIXES and not has_credential_name):
        return False
    with file.open("rb") as stream:
        # Removing NUL bytes makes ASCII text in UTF-16 searchable.
        text = decode_lossless(stream.read(MAX_SCANNED_BYTES).replace(b"\0", b""))
    return _contains_credentials(text, path)


def _contains_credentials(text: str, path: str) -> bool:
    detected = secrets.scan_for_secrets(text)
    if KEY_MARKERS.search(text) or any(
        secret.kind == secrets.PRIVATE_KEY_KIND for secret in detected
    ):
        return True
    if is_test(path):  # Fixtures contain dummy passwords that the tests require.
        return False
    values = [secret.value for secret in detected]
    if not path.lower().endswith(SOURCE_SUFFIXES):
        values += [match[1] or match[2] for match in PASSWORD_SETTING.finditer(text)]
        values += _find_credential_values(text)
    return not all(map(secrets.PLACEHOLDER.search, values))


def _find_credential_values(text: str) -> Iterator[str]:
    """Yield the values in CREDENTIAL_SYNTAX, except defaults such as the user's own name."""
    for pattern in CREDENTIAL_SYNTAX:
        for match in pattern.finditer(text):
            value = match["value"]
            if value != match.groupdict().get("user") and not NON_SECRET_VALUE.fullmatch(value):
                yield value
