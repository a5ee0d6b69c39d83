# The Adult census data. `make demo` fetches the file; data/README.md gives its source and licence.
data:
  path: data/adult.csv.gz
  name: adult
  target: income
  subgroups: [gender, race]
card:
  intended_use: A demonstration of the protocol on the 1994 US census.
  out_of_scope: Any decision about a person.
