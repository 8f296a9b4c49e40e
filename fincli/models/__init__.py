"""What will happen: forecasting models behind one interface."""
