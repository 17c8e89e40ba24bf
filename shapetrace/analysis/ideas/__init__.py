"""Known methods, such as attention or a residual connection, recognised from what a run computes."""

from shapetrace.analysis.ideas.idea import Idea, IdeaPart, IdeaRole
from shapetrace.analysis.ideas.search import Ideas

__all__ = ["Idea", "IdeaPart", "IdeaRole", "Ideas"]
