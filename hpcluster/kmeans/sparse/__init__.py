"""The search, sums and seeding of sparse rows, which are never made dense. Centres are dense."""
