//! The host binary of the stock appliance.
