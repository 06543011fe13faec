"""Jobs that make verified tasks. Each tries candidates in a funnel, and ends with a dataset in its folder."""
