"""The SQLAlchemy dialect `shardflight://`, for SQLAlchemy 1.4 and 2.

Superset allows only an older pyarrow than the rest of Shardflight needs, so it installs the package without
its dependencies. These modules therefore import nothing but SQLAlchemy, ADBC and pyarrow 16 or later.
"""
