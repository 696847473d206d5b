"""The learners that slatewise is measured against."""
