//! Predicts what is quickest from the sizes and the card, the same way every time.

mod forecast;
mod values;
mod versions;

pub(crate) use forecast::Forecast;
pub(crate) use versions::Estimate;
