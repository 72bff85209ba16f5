"""GitHub's API. Only this package builds its URLs and reads its JSON; callers get typed records."""
