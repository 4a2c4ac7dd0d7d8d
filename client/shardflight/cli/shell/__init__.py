"""The shell that `shardflight sql` opens."""
