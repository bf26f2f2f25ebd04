"""What is remembered of runs, in the project's `.selfcorrect` folder."""
