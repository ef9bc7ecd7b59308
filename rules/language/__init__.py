"""What the Directory, Properties and alias languages share: source text, tokens, regexes and dates.

All of them parse first and substitute afterwards, so a value is never read as syntax.
"""
