"""Commands: functions of a Transaction that change stored runs."""
