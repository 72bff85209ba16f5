"""The macOS sandbox: a deny-by-default profile for `sandbox-exec`."""

from reviewgraph.sandbox.base import SandboxCommand, Unconfined

PROGRAM = "/usr/bin/sandbox-exec"
PROFILE = """
(version 1)
(deny default)
(allow process-fork process-exec file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom")
    (subpath "/usr") (subpath "/bin") (subpath "/sbin") (subpath "/System/Library")
    (subpath "/System/Cryptexes") (subpath "/System/Volumes/Preboot/Cryptexes")
    (subpath "/Library/Developer") (subpath "/Applications/Xcode.app")
    (subpath "/private/var/db/timezone") (subpath "/private/var/select")
    (subpath "/private/etc/ssl") (literal "/private/etc/hosts") (literal "/private/etc/services")
    (literal "/private/etc/apache2/mime.types"))
(allow file-read* file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
NETWORK_RULES = """
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SecurityServer")
    (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"""


class Seatbelt(Unconfined):
    """The macOS `Sandbox`.

    It has no mount or process namespaces, so it measures and kills processes as `Unconfined` does.
    """

    name = "Seatbelt"
    confines = True

    def build_argv(self, command: SandboxCommand, info_fd: int) -> list[str]:
        launcher_argv = super().build_argv(command, info_fd)
        rules = [(mount.source, "allow file-read* file-read-data") for mount in command.mounts]
        rules += [(path, "deny file-read-data") for path in command.hidden_paths]
        writable = [mount.source for mount in command.mounts if mount.writable]
        writable += [command.temporary_directory / "home", command.temporary_directory / "tmp"]
        rules += [(path, "allow file-read* file-read-data file-write*") for path in writable]
        profile, parameters = PROFILE, []
        if command.network:
            profile += NETWORK_RULES
        # The last matching rule applies, so nested paths come last. Paths are passed as parameters,
        # because the profile language would interpret their quotes.
        sorted_rules = sorted((path.resolve(), action) for path, action in rules)
        for index, (path, action) in enumerate(sorted_rules):
            profile += f'({action} (subpath (param "P{index}")))\n'
            parameters += ["-D", f"P{index}={path}"]
        return [PROGRAM, "-p", profile, *parameters, *launcher_argv]
