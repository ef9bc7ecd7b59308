"""An Acquisition Host's Directory: which directories to list, and which of their files to take.

`parse_listing` checks it once. In each cycle `Listing.lines` gives the directories for that moment, and
`Line.judge` gives the verdict on each entry.
"""

from rules.listing.line import Line
from rules.listing.selection import Selected, Skipped
from rules.listing.specification import BrokenLine, Listing, parse_listing

__all__ = ["BrokenLine", "Line", "Listing", "Selected", "Skipped", "parse_listing"]
