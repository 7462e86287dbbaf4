"""sparkcm beside its peers, in one run, after checking that they agree. See docs/performance.md."""
