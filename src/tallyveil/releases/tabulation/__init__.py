"""Tables, rates and districts from a finished release. They cost no privacy."""
