//! The real binary, on a small real model.

mod api;
mod axes;
mod calibrate;
mod controller;
mod desk;
mod doses;
mod facts;
mod faults;
mod generate;
mod guards;
mod help;
mod hub;
mod load;
mod old_stores;
mod probes;
mod qualify;
mod records;
mod speech;
mod stdio;
mod steering;
mod stores;
mod support;
mod sweeps;
mod toy;
mod voices;
mod workbench;
