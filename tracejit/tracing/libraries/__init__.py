"""Libraries in traced code: what they may do, the proxies of their objects, and real calls.

Reading order: `policy`, `exports`, `proxies`, `calls`, `real_calls`; then what keeps a real call
honest: `captured`, `sharing`, `steering`, `settings`.
"""
