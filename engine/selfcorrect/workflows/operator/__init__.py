"""Goals, worked through in order by another coding CLI, with a branch for each."""
