"""Which of several models is the better one."""
