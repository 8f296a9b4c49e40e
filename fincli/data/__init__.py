"""What was known, and when: bars, calendars, news, filings and forecasts."""
