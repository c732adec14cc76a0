//! Files of pairs and vectors. The fixtures come from scripts/vector_fixtures.py.

mod corpus;
mod fuzz;
mod merging;
mod pairs;
mod support;
mod tables;
mod vectors;
