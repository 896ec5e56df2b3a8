//! The virtual machine monitor and its REST API.
