"""Trace files to store tables. Nothing outside this package knows a file format.

A *reader* knows a container and fills a `Stage` with its records. A *dialect* knows a
producer's conventions and says what each record is. *Linking* knows neither.
"""
