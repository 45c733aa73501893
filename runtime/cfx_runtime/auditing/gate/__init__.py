"""`--baseline`: fail where an audit is worse than an earlier one."""
