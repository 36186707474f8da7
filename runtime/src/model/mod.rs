//! Predicts what is quickest from the sizes and the card, the same way every time.

mod forecast;
mod supply;
mod values;
mod versions;

pub(crate) use forecast::Forecast;
pub(crate) use supply::Supply;
pub(crate) use versions::Estimate;
