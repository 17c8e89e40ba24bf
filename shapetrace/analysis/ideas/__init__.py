"""Known methods, such as attention or a residual connection, recognised from what a run computes."""

from shapetrace.analysis.ideas.idea import Idea, Part, Role
from shapetrace.analysis.ideas.search import Ideas

__all__ = ["Idea", "Ideas", "Part", "Role"]
