"""From a call to a compiled step: signatures, caches, variants, and when to compile again."""
