mock_provider "aws" {
  mock_data "aws_availability_zones" { defaults = { names = ["eu-west-1a", "eu-west-1b", "eu-west-1c"] } }
  mock_resource "aws_launch_template" { defaults = { id = "lt-0123456789abcdef0" } }
  mock_resource "aws_lb" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:012345678901:loadbalancer/net/a/1" } }
  mock_resource "aws_lb_target_group" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:012345678901:targetgroup/a/1" } }
}
run "plan" {
  command = plan
  variables {
    admin_cidr = "198.51.100.0/24"
    bucket     = "configs"
  }
  assert {
    condition     = aws_instance.controller["cp3"].private_ip == "10.0.3.11" && aws_subnet.zone["cp3"].cidr_block == "10.0.3.0/24"
    error_message = "cp3 is not where the spec has it"
  }
}
