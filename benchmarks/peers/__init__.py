"""The jobs that priorflow is measured against."""
