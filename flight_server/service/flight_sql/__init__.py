"""Flight SQL on the same port, for ADBC and JDBC."""
