"""The series that a forecaster is given: made up, or cut from a CSV file."""
