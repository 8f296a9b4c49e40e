"""What to hold: rules, weights and the sizing of forecasts."""
