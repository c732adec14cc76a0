//! The library's side of `scripts/bench_requests.py`. Its arguments are a model and a store. Each line of input is a
//! method and a list of bodies, which are run together; each line of output is the seconds that they took.

use std::time::Instant;

use posology_engine::Format;
use posology_lab::{Lab, LabOptions};
use posology_server::{Endpoint, Service};
use serde_json::Value;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut arguments, mut options) = (std::env::args().skip(1), LabOptions::default());
    let model = arguments.next().ok_or("give a model and a store")?;
    (options.store, options.engine.precision) = (arguments.next().map(Into::into), Some(Format::Q8_0));
    let service = Service::new(Lab::open(&model, options)?);
    for line in std::io::stdin().lines() {
        let (method, mut bodies): (String, Vec<Value>) = serde_json::from_str(&line?)?;
        let started = Instant::now();
        match method.as_str() {
            "vectors" => drop(service.vectors()),
            "extract" => drop(service.extract(bodies.remove(0))?),
            _ => {
                let jobs = bodies.into_iter().map(|body| service.prepare(Endpoint::Chat, body));
                for reply in service.start(jobs.collect::<Result<_, _>>()?)? {
                    futures_executor::block_on(reply.finish())?;
                }
            }
        }
        println!("{}", started.elapsed().as_secs_f64());
    }
    Ok(())
}
