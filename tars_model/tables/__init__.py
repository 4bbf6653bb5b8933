"""Reads the tables that people type, save or hold in memory: corpora, catalogs and labelled rows."""
